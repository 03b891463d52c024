# lavaan's figures in test_surveys.py: Rscript lavaan.R, in this folder.
library(lavaan)
items <- read.csv("incomplete.csv")
fit <- efa(items, nfactors = 2, missing = "fiml", rotation = "oblimin", output = "lavaan")
print(packageVersion("lavaan"))
print(fitMeasures(fit, c("chisq", "df", "rmsea", "rmsea.ci.upper", "tli", "cfi")), nd = 5)
print(standardizedSolution(fit)[1:16, c("lhs", "rhs", "est.std", "se")], nd = 4)
