package cli

import (
	"time"

	"github.com/coordd/coordd/api"
)

// Scripts rely on these fields: add, but never rename. Protobuf's own JSON would quote the ids.

type jobJSON struct {
	Name           string `json:"name"`
	State          string `json:"state"`
	Epoch          uint64 `json:"epoch"`
	LastCheckpoint uint64 `json:"lastCheckpoint"`
	ID             uint64 `json:"id"`
	Revision       uint64 `json:"revision"`
	WorkerCount    uint32 `json:"workerCount"`
	TaskCount      uint32 `json:"taskCount"`
	Outbox         uint32 `json:"outbox"`
	// Health is null under a leader of the first release.
	Health *healthJSON `json:"health"`
}

func jobOf(s *api.JobSummary) jobJSON {
	return jobJSON{
		Name:           s.GetName(),
		State:          word(s.GetState()),
		Epoch:          s.GetEpoch(),
		LastCheckpoint: s.GetLastCheckpoint().GetId(),
		ID:             s.GetId(),
		Revision:       s.GetRevision(),
		WorkerCount:    s.GetWorkers(),
		TaskCount:      s.GetTasks(),
		Outbox:         s.GetOutbox(),
		Health:         healthOf(s.GetHealth()),
	}
}

type jobStatusJSON struct {
	jobJSON
	LastCheckpointEpoch uint64   `json:"lastCheckpointEpoch"`
	RestoredCheckpoint  uint64   `json:"restoredCheckpoint"`
	Cause               string   `json:"cause,omitempty"`
	Operators           []object `json:"operators"`
	Workers             []object `json:"workers"`
	Tasks               []object `json:"tasks"`
	Pending             []object `json:"pending"`
	Failures            []object `json:"failures"`
	CommitErrors        []object `json:"commitErrors"`
	Operations          []object `json:"operations"`
	SlowCalls           []object `json:"slowCalls"`
	Notices             []object `json:"notices"`
	DroppedNotices      uint64   `json:"droppedNotices"`
	Counters            []object `json:"counters"`
	Lags                []object `json:"lags"`
	Leftovers           []string `json:"leftovers"`
	Gauges              []object `json:"gauges"`
	SplitOrders         []object `json:"splitOrders"`
}

func jobStatusOf(s *api.JobStatus) jobStatusJSON {
	return jobStatusJSON{
		jobJSON:             jobOf(s.GetSummary()),
		LastCheckpointEpoch: s.GetSummary().GetLastCheckpoint().GetEpoch(),
		RestoredCheckpoint:  s.GetRestoredCheckpoint(),
		Cause:               string(s.GetCause()),
		Operators: mapped(s.GetSpec().GetOperators(), func(o *api.OperatorSpec) object {
			return withFigures(object{
				"name":        o.GetName(),
				"parallelism": o.GetParallelism(),
				"keyGroups":   o.GetKeyGroups(),
				"commits":     o.GetCommits(),
				"inputs": mapped(o.GetInputs(), func(in *api.Input) object {
					return object{
						"operator": in.GetOperator(), "keyed": in.GetKeyed(),
						"broadcast": in.GetBroadcast(), "side": in.GetSide(),
					}
				}),
			}, s.GetSummary())
		}),
		Workers: mapped(s.GetWorkers(), func(w *api.JobStatus_Worker) object {
			return object{
				"name": w.GetName(), "revision": w.GetRevision(), "tasks": w.GetTasks(),
				"leaving": w.GetLeaving(), "edgeAddress": w.GetEdgeAddress(),
			}
		}),
		Tasks:       mapped(s.GetTasks(), func(t *api.JobStatus_Task) object { return taskOf(t, s.GetSummary()) }),
		Gauges:      gaugesOf(s.GetSummary()),
		SplitOrders: mapped(s.GetSplitOrders(), orderOf),
		SlowCalls: mapped(s.GetSlowCalls(), func(c *api.JobStatus_SlowCall) object {
			return object{
				"kind": c.GetKind(), "operator": c.GetOperator(), "checkpoint": c.GetCheckpoint(),
				"worker": c.GetWorker(), "state": c.GetState(), "ageMs": millis(c.GetAgeMicros()),
				"tries": c.GetTries(), "error": string(c.GetError()),
			}
		}),
		Notices: mapped(s.GetNotices(), func(n *api.JobStatus_Notice) object {
			return object{
				"at": timeOf(n.GetUnixMicros()), "worker": n.GetWorker(), "operator": n.GetOperator(),
				"key": string(n.GetKey()), "text": string(n.GetText()),
			}
		}),
		Leftovers:      leftoversOf(s),
		DroppedNotices: s.GetDroppedNotices(),
		Counters: mapped(s.GetSummary().GetCounters(), func(c *api.JobSummary_Counter) object {
			return object{"operator": c.GetOperator(), "name": c.GetName(), "value": c.GetValue()}
		}),
		Lags: mapped(s.GetSummary().GetLags(), func(l *api.JobSummary_Lag) object {
			return object{
				"operator": l.GetOperator(),
				"records":  l.GetRecords(),
				"bytes":    l.GetBytes(),
				"ms":       l.GetMillis(),
			}
		}),
		Pending: mapped(s.GetPending(), pendingOf),
		Failures: mapped(s.GetFailures(), func(f *api.JobStatus_Failure) object {
			return object{
				"at": timeOf(f.GetUnixMicros()), "kind": f.GetKind(), "subject": f.GetSubject(),
				"cause": string(f.GetCause()), "epoch": f.GetEpoch(),
			}
		}),
		CommitErrors: mapped(s.GetCommitErrors(), func(e *api.JobStatus_CommitError) object {
			return object{
				"operator":   e.GetOperator(),
				"checkpoint": e.GetCheckpoint(),
				"tries":      e.GetTries(),
				"error":      string(e.GetError()),
			}
		}),
		Operations: mapped(s.GetOperations(), func(o *api.JobStatus_Progress) object {
			return object{
				"kind":        operationKind(o),
				"url":         string(o.GetUrl()),
				"copiedBytes": o.GetCopiedBytes(),
				"totalBytes":  o.GetTotalBytes(),
			}
		}),
	}
}

func leftoversOf(s *api.JobStatus) []string {
	return mapped(s.GetLeftovers(), func(text []byte) string { return string(text) })
}

func operationKind(o *api.JobStatus_Progress) string {
	if o.GetId() == "" {
		return "import"
	}
	return word(o.GetKind())
}

type checkpointJSON struct {
	ID          uint64    `json:"id"`
	Epoch       uint64    `json:"epoch"`
	Status      string    `json:"status"`
	DurationMs  float64   `json:"durationMs"`
	SizeBytes   uint64    `json:"sizeBytes"`
	NewBytes    uint64    `json:"newBytes"`
	Files       uint32    `json:"files"`
	Kind        string    `json:"kind"`
	TriggeredAt time.Time `json:"triggeredAt"`
	EpochCause  string    `json:"epochCause,omitempty"`
}

func checkpointOf(s *api.CheckpointSummary) checkpointJSON {
	return checkpointJSON{
		ID: s.GetId(), Epoch: s.GetEpoch(), Status: "completed", DurationMs: millis(s.GetDurationMicros()),
		SizeBytes: s.GetSizeBytes(), NewBytes: s.GetNewBytes(), Files: s.GetFiles(),
		Kind: word(s.GetKind()), TriggeredAt: timeOf(s.GetTriggeredUnixMicros()), EpochCause: s.GetEpochCause(),
	}
}

func checkpointPartOf(p *api.GetCheckpointResponse_Part) object {
	part := object{
		"operator":    p.GetOperator(),
		"coordinator": p.Subtask == nil,
		"sizeBytes":   p.GetSizeBytes(),
		"files": mapped(p.GetFiles(),
			func(f *api.FileHandle) object { return object{"key": f.GetKey(), "sizeBytes": f.GetSize()} }),
	}
	if p.Subtask != nil {
		part["subtask"] = p.GetSubtask()
	}
	if t := p.GetTimings(); t != nil {
		part["startDelayMs"], part["alignmentMs"] = millis(t.GetStartDelay()), millis(t.GetAlignment())
		part["captureMs"], part["uploadMs"] = millis(t.GetCapture()), millis(t.GetUpload())
	}
	return part
}

func millis(micros uint64) float64 { return float64(micros) / 1000 }

func timeOf(unixMicros int64) time.Time { return time.UnixMicro(unixMicros).UTC() }

func pendingOf(p *api.JobStatus_Pending) object {
	return object{
		"id":          p.GetId(),
		"status":      "pending",
		"kind":        word(p.GetKind()),
		"triggeredAt": timeOf(p.GetTriggeredUnixMicros()),
		"waiting":     p.GetWaiting(),
		"waitingFor":  append([]string{}, p.GetWaitingFor()...),
	}
}
