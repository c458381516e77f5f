"""Every use of JAX's internals: jaxprs, compiling, precision, counting, rounding and fingerprints."""
