"""`l1=` and `bounds=` on the convex families: the penalty, and the certified minimum of the sum. All in NumPy."""
