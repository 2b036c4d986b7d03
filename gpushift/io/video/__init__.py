"""Video files, image sequences and cameras."""
