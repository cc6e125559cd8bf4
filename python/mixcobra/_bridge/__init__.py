"""Users' Python components, progress and Dask, as the callbacks that the crate takes."""
