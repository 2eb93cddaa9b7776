"""One reader for each format of mesh. `io/mesh_file.py` joins the parts that they return."""
