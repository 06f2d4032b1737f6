"""The kind `probe`: a frozen backbone reads each post beside the codebook, and a linear model is fitted."""
