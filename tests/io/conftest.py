from importlib.util import find_spec

# A GPU machine may lack the command's libraries.
if not all(map(find_spec, ("av", "rasterio", "PIL", "pyarrow", "tifffile"))):
    collect_ignore_glob = ["*.py"]
