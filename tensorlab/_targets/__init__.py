"""One description for each runtime: its kernels, their versions and their scale rules."""
