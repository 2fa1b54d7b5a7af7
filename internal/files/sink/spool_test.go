package sink

import (
	"context"
	"errors"
	"os"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"pgregory.net/rapid"
)

func TestABatchHoldsExactlyTheOutputThatWasKept(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		s := newScratch(dir)
		spool := Spool{scratch: s}
		defer s.close()
		var batches [2]batch
		var want [2][]byte
		stage := func(*rapid.T) {
			for i := range batches {
				release := s.take(&batches[i])
				if err := iotest.TestReader(batches[i].content(), want[i]); err != nil {
					t.Fatal(err)
				}
				release()
			}
			batches, want = [2]batch{}, [2][]byte{}
			if len(s.segments) > 1 || s.held != 0 {
				t.Fatalf("%d files and %d bytes are still held", len(s.segments), s.held)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"checkpoint": stage,
			"run": func(t *rapid.T) {
				data, to := rapid.SliceOf(rapid.Byte()).Draw(t, "output"), rapid.IntRange(0, 1).Draw(t, "to")
				if err := spool.Begin(t.Context()); err != nil {
					t.Fatal(err)
				}
				if _, err := spool.Write(data); err != nil {
					t.Fatal(err)
				}
				if rapid.Bool().Draw(t, "checkpoint during the run") {
					stage(t)
				}
				if rapid.Bool().Draw(t, "good run") {
					s.add(&batches[to], spool.Keep())
					want[to] = append(want[to], data...)
				}
			},
		})
		stage(t)
	})
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Fatalf("scratch files have names: %v", left)
	}
}

func TestTheWriterWaitsWhileStagingIsFarBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScratch(t.TempDir())
		spool := Spool{scratch: s}
		s.held = maxBacklog + 1
		if err := spool.Begin(t.Context()); err != nil {
			t.Fatal(err)
		}
		release := s.take(&batch{size: s.held})
		ctx, cancel := context.WithCancel(t.Context())
		began := make(chan error, 1)
		go func() { began <- spool.Begin(ctx) }()
		synctest.Wait()
		cancel()
		if err := <-began; !errors.Is(err, context.Canceled) {
			t.Fatalf("it did not wait: %v", err)
		}
		go func() { began <- spool.Begin(t.Context()) }()
		synctest.Wait()
		release()
		if err := <-began; err != nil {
			t.Fatal(err)
		}
	})
}

func TestOutputThatIsNeverClaimedFreesItsFile(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		s := newScratch(dir)
		defer s.close()
		spool := Spool{scratch: s}
		ctx, interrupt := context.WithCancel(t.Context())
		keep := func() func() (Extent, error) {
			if _, err := spool.Write([]byte("row")); err != nil {
				t.Fatal(err)
			}
			return spool.KeepUntil(ctx)
		}
		emitted, refused := keep(), keep()
		extent, err := emitted()
		interrupt()
		synctest.Wait()
		if _, late := refused(); err != nil || late == nil {
			t.Fatalf("the claim in time gave %v, and the late one %v", err, late)
		}
		var b batch
		s.add(&b, extent)
		s.take(&b)()
		if err := spool.Begin(t.Context()); err != nil || len(s.segments) > 0 {
			t.Errorf("%d files are still held: %v", len(s.segments), err)
		}
	})
}
