"""Records, files and photos that every other layer shares. Nothing here imports torch."""
