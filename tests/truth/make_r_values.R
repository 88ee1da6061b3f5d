# Writes r_values.json: R's names and statistics for the formulas in r_formulas.txt, on two random networks.
# Run in this directory: Rscript make_r_values.R
suppressMessages(library(ergm))
set.seed(1)
n <- 14
nodes <- data.frame(
  g = rep_len(c("b", "A", "c", "B", "_d", "10", "9"), n),
  h = sample(rep_len(c(3L, 10L, 7L), n)),
  l = sample(rep_len(c(TRUE, FALSE), n)),
  x = sample(rep_len(c(1.5, 1e5, 1e-5, -2), n)),
  z = round(rnorm(n), 2)
)
symmetrize <- function(m) m * upper.tri(m) + t(m * upper.tri(m))
networks <- lapply(c(FALSE, TRUE), function(directed) {
  normalize_matrix <- if (directed) function(m) m - diag(diag(m)) else symmetrize
  y <- normalize_matrix(matrix(rbinom(n * n, 1, 0.35), n))
  w <- normalize_matrix(matrix(round(rnorm(n * n), 2), n))
  near <- symmetrize(matrix(rbinom(n * n, 1, 0.7), n))
  net <- network(y, directed = directed)
  for (name in names(nodes)) net %v% name <- nodes[[name]]
  net %n% "w" <- w
  cases <- lapply(readLines("r_formulas.txt"), function(formula) {
    values <- tryCatch(summary(as.formula(paste("net ~", formula)), term.options = list(cache.sp = FALSE)), error = function(e) NULL)
    list(formula = jsonlite::unbox(formula), names = names(values), statistics = unname(values))
  })
  list(directed = jsonlite::unbox(directed), nodes = nodes, y = y, w = w, near = near, cases = cases)
})
jsonlite::write_json(networks, "r_values.json", digits = 10, dataframe = "columns", null = "null")
