"""Templates for a conv with the depthwise conv or pool after it."""
