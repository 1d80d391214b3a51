"""Images that lie in space: NIfTI, DICOM, arrays within other files, and the grids of their voxels."""
