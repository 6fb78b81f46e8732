# Made-up bike rides from two systems, one that exports JSON Lines and one that exports CSV.
pipelines:
  rides:
    data_source: data_sources.exports
    data_sink: data_sinks.lake

data_sources:
  exports:
    File:
      path: in

data_sinks:
  lake:
    File:
      output_dir: out
