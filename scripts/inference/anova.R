# Arguments: a folder that holds `data`, its rows, columns and data sets, and the levels. The first column is y.
# With one level it tests the last three columns, and with several that all slopes are the same at each.
suppressMessages(library(quantreg))
given <- commandArgs(TRUE)
shape <- as.integer(given[2:4])
levels <- as.numeric(given[-(1:4)])
sets <- array(readBin(file.path(given[1], "data"), "double", prod(shape)), shape)
p_value <- function(values) {
  data <- setNames(data.frame(values), c("y", "x", "z", "b", "c"))
  full <- rq(y ~ x + z + b + c, levels, data)
  (if (length(levels) == 1) anova(full, rq(y ~ x, levels, data)) else anova(full))$table$pvalue
}
writeBin(as.numeric(suppressWarnings(apply(sets, 3, p_value))), file.path(given[1], "result"))
