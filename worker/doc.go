// Package worker runs a job under a coordd cluster. Declare the job, then call [Job.Run] in as many
// processes as you like. Any of them may be killed, and so may a node of the cluster: every split is
// read once, and every piece of output is committed once.
//
//	job := worker.NewJob(worker.JobSpec{Name: "ingest"})
//	rows := worker.AddSource(job, "shards", worker.Source[Row]{Discover: list, Read: read})
//	worker.Add(rows, "table", worker.Sink[Row]{Open: open, Commit: publish})
//	err := job.Run(ctx, worker.Config{})
//
// An error or a panic in a callback fails its attempt, which starts again from the latest
// checkpoint. Wrap an error in [Fatal] to fail the job instead. Callbacks must return soon after
// their context ends.
//
// Callbacks are fields of structs, which may gain fields: name the fields in your literals.
package worker
