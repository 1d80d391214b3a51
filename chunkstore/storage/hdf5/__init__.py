"""The HDF5 backend. Importing it imports h5py, so that is put off until a file needs it."""
