"""The checks of the labs' exercises, one module a lab. They judge an answer by what it does."""
