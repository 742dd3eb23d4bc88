"""Methods that replace feature values and measure the effect on the predictions."""
