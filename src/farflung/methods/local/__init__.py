"""The methods that compare a row with its own neighbourhood. Each is one function of a neighbour graph."""
