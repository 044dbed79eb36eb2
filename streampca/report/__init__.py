"""Pictures, and the HTML that shows them."""
