"""Weight files, migrations of stored formats, and atomic writes."""
