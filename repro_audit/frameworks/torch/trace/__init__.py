"""Traces torch at the dispatcher, where backward ops, optimiser steps and autocast's casts all pass."""
