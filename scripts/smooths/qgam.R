# Rscript qgam.R DATA RESULT TERMS SPREAD LEVELS: each data set's fitted quantiles, and their standard errors.
suppressMessages(library(qgam))
given <- commandArgs(TRUE)
data <- read.csv(given[1], stringsAsFactors = TRUE)
form <- as.formula(paste("y ~", given[3]))
if (nzchar(given[4])) form <- list(form, as.formula(paste("~", given[4])))
levels <- as.numeric(strsplit(given[5], ",")[[1]])
found <- lapply(split(data, data$set), function(one) {
  capture.output(fit <- suppressWarnings(mqgam(form, one, qu = levels)))
  parts <- lapply(levels, function(level) qdo(fit, level, predict, se.fit = TRUE))
  cbind(sapply(parts, `[[`, "fit"), sapply(parts, `[[`, "se.fit"))
})
write.csv(do.call(rbind, found), given[2], row.names = FALSE)
