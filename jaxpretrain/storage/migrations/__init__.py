"""All that reads an earlier release's files: it rewrites their content into today's format.

There is a module for each format. Nothing else in the package knows an older one. tests/released
holds examples, with the answers that they gave.
"""
