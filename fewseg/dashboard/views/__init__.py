"""One module a page, each with a `page()`. Not beside the app, whose folder Streamlit puts on the import path."""
