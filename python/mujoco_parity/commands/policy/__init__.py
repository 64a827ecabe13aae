"""`policy`: whether a backend changes what a policy achieves."""
