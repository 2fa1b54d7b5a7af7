package job

import "testing"

// The SDK learns its cluster and job id from the status, and user code may need them to open.
func TestAWorkerHasAStatusBeforeItGetsWork(t *testing.T) {
	spec := sourceSpec(1)
	r := running(t, spec)
	r.step(WorkerLost{Worker: 1})
	r.effects = nil
	r.join(2, spec)
	for _, effect := range r.effects {
		if send, ok := effect.(Send); ok && send.Worker == 2 {
			if send.Message.GetStatus() == nil {
				t.Fatalf("its first message is %v", send.Message)
			}
			return
		}
	}
	t.Fatal("it was sent nothing")
}
