"""`make soak`: messages through random kills and troubles, judged from the agents' side."""
