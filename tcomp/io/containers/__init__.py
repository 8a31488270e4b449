"""Files that hold several named variables: MATLAB's, NumPy's `.npz`, NetCDF and HDF5. Libraries do the parsing."""
