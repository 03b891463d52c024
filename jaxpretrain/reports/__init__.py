"""Results as folders of tables, figures and pages."""
