"""The learned space: coordinates in which a row with a wrong cell lies far from the rest.

A row keeps its *plain* coordinates, capped, so that many mildly odd cells add up. Each cell is also put to six
*checks*, and three more axes grow with what those find. It is a fixed function of one row, so the search stays exact.
"""
