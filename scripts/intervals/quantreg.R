# quantreg's 95% intervals for the first predictor. Reads FOLDER/data, and writes FOLDER/result.
suppressMessages(library(quantreg))
arguments <- commandArgs(TRUE)
sizes <- as.numeric(arguments[2:4])  # rows, columns with y first, data sets
tau <- as.numeric(arguments[5])
values <- array(readBin(file.path(arguments[1], "data"), "double", prod(sizes)), sizes)
set.seed(1)

limits <- function(set) {
  fit <- rq(set[, 1] ~ set[, -1], tau)
  by_error <- function(se) {
    row <- summary(fit, se = se)$coefficients[2, ]
    row[1] + c(-1, 1) * qt(0.975, nrow(set) - ncol(set)) * row[2]
  }
  c(summary(fit, se = "rank", alpha = 0.05)$coefficients[2, 2:3], by_error("nid"), by_error("boot"))
}
found <- apply(values, 3, function(set) tryCatch(suppressWarnings(limits(set)), error = function(problem) rep(NA, 6)))
writeBin(as.numeric(found), file.path(arguments[1], "result"))
