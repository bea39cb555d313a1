"""Open-loop plans with feedback gains, and policies made from them."""
