"""The block functions, and the native keys and engines that are made of them."""
