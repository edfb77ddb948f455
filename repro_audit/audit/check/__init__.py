"""`check`: do the project's audits still match their baselines?"""
