"""Writing runs to MLflow, and ranking them. `platform.results` reads them back.

store         where the store is, and a client for it
embedded      listing the runs of the embedded store with SQL
tracker       starting, writing and closing a run
provenance    which code made a run, and the keys that find it again
journal       delivery that survives a crash or an outage
recording     a training's reports, to the user and to its run
folds         a cross-validation's pooled scores
recipes       what sets two runs apart
intervals     intervals over patients
leaderboard   from runs to ranked rows
reports       rows as CSV, Markdown, LaTeX and a plot
latex_tables  tables that stay on the page
studies       a search's stored document
"""
