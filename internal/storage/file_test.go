package storage_test

import (
	"errors"
	"io"
	"syscall"
	"testing"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/storage"
	"github.com/coordd/coordd/internal/storage/disk/disktest"
)

func writing(content string, result error) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, content)
		return errors.Join(err, result)
	}
}

func TestAHandleHasSizeAndCRC32C(t *testing.T) {
	onEachStore(t, func(t *testing.T, s storage.Store) {
		for content, checksum := range map[string]uint32{"123456789": 0xe3069283, "": 0} {
			h, err := storage.WriteFile(t.Context(), s, "key"+content, writing(content, nil))
			if err != nil || h.Key != "key"+content || int(h.Size) != len(content) || h.Checksum != checksum {
				t.Fatalf("WriteFile = %v, %v", h, err)
			}
			must(t, storage.CheckFile(t.Context(), s, h))
		}
	})
}

func TestADamagedFileNeverYieldsAllItsBytes(t *testing.T) {
	onEachStore(t, func(t *testing.T, s storage.Store) {
		for key, c := range map[string]struct{ content, says string }{
			"short": {"1234", "4 of the 9"}, "empty": {"", "0 of the 9"}, "long": {"1234567890", "longer"}, "changed": {"123456780", "checksum"},
		} {
			put(t, s, key, c.content)
			r, err := storage.ReadFile(t.Context(), s, &api.FileHandle{Key: key, Size: 9, Checksum: 0xe3069283})
			must(t, err)
			_, err = io.ReadFull(r, make([]byte, 9))
			wantError(t, err, storage.ErrDamaged, key, c.says)
			must(t, r.Close())
		}
	})
}

func TestAWriterThatFailsOrPanicsLeavesNoFile(t *testing.T) {
	onEachStore(t, func(t *testing.T, s storage.Store) {
		for _, cause := range []error{errors.New("broken"), io.EOF} {
			_, err := storage.WriteFile(t.Context(), s, "key", func(w io.Writer) error {
				_, _ = w.Write(noise(100_000))
				return cause
			})
			wantError(t, err, cause)
		}
		func() {
			defer func() { _ = recover() }()
			_, _ = storage.WriteFile(t.Context(), s, "key", func(io.Writer) error { panic("user code") })
		}()
		wantKeys(t, s, "")
	})
}

func TestAFullDiskStopsTheWriter(t *testing.T) {
	fs := disktest.New()
	fs.SetFault(func(disktest.Step) error { return syscall.ENOSPC })
	_, err := storage.WriteFile(t.Context(), storage.NewLocal(fs, root), "key", func(w io.Writer) error {
		for {
			if _, err := w.Write(make([]byte, 1024)); err != nil {
				return err
			}
		}
	})
	wantError(t, err, storage.ErrFull)
}
