"""`jaxrecon bench`: this machine's speed, and whether it computes the right things."""
