"""Compiled loops, the threads that stream work through them, and progress."""
