"""What surrounds the panels: the title, the status line, downloads and plain text."""
