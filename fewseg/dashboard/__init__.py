"""The Streamlit pages. They draw; every number comes from the functions that the command line uses."""
