"""`custom_jvp` and `custom_vjp`."""
