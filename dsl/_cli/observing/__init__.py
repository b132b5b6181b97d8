"""`pytest --dsl-observe`: proofs of the calls that a package's own tests make."""
