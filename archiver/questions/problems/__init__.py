"""The question `problems`: what needs attention. Each condition is defined here once, for every way of telling."""
