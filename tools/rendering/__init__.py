"""The Markdown tables of `tools.render_results`."""
