// The binned posterior of posterior.py.
data {
  int k;
  int n;
  int truncated;
  vector[truncated ? n + 1 : n - 1] edges;
  vector[n] count;
  real weight_prior;
  vector[1] loc_mean;
  vector[1] loc_sd;
  real scale_mean;
  real scale_sd;
  int capped;
  vector[2] caps;
}
parameters {
  vector[3 * k - 1] point;
}
model {
  vector[k] log_weight = log_softmax(append_row(0, point[1 : k - 1]));
  vector[k] weight = exp(log_weight);
  vector[k] loc = point[k : 2 * k - 1];
  vector[k] log_scale = point[2 * k : ];
  if (capped) {
    vector[k] loc_push = log1p_exp(loc - caps[1]);
    vector[k] scale_push = log1p_exp(log_scale - caps[2]);
    loc -= loc_push;
    log_scale -= scale_push;
    target += -sum(loc_push) - sum(scale_push);
  }
  vector[rows(edges)] above = rep_vector(0, rows(edges));
  for (j in 1 : k) {
    above += 0.5 * weight[j] * erfc((edges - loc[j]) * (exp(-log_scale[j]) / sqrt2()));
  }
  vector[n + 1] all = truncated ? above : append_row(1, append_row(above, 0));
  target += dot_product(count, log(all[ : n] - all[2 : ] + 1e-300));
  if (truncated) {
    target += -sum(count) * log(all[1] - all[n + 1]);
  }
  target += weight_prior * sum(log_weight);
  loc ~ normal(loc_mean[1], loc_sd[1]);
  log_scale ~ normal(scale_mean, scale_sd);
}
