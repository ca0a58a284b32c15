"""Tasks: one small file each, on a few shared bases."""
