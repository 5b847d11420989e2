"""What people look at: tables, curves, maps and GIFs."""
