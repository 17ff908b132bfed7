"""The views of the main path: data, evaluate, blame, optimize and device."""
