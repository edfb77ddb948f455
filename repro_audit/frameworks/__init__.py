"""One folder for each framework, and one file for each library that several share. Only the registry loads them."""
