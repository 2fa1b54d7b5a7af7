package chaos

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/checkpoint/savepoint"
	"github.com/coordd/coordd/internal/storage/archive"
)

// checkSavepoints verifies each savepoint that was promised, and each other one that looks finished.
func checkSavepoints(ctx context.Context, root string, promised map[string]uint64) error {
	dirs := slices.Collect(maps.Keys(promised))
	entries, _ := os.ReadDir(root) // It is absent if no savepoint was begun.
	for _, e := range entries {
		dir := filepath.Join(root, e.Name())
		if _, err := os.Stat(filepath.Join(dir, savepoint.MetadataName)); err == nil && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	for _, dir := range dirs {
		m, err := archive.Verify(ctx, dir, nil)
		if err != nil {
			return fmt.Errorf("a savepoint does not verify: %w", err)
		}
		if want, ok := promised[dir]; ok && m.Checkpoint.GetId() != want {
			return fmt.Errorf("savepoint %s holds checkpoint %d, and its client was told %d", dir, m.Checkpoint.GetId(),
				want)
		}
	}
	return nil
}

// restoreSavepoint counts the rest of the words from one savepoint, which shows that it is a consistent cut.
func (r *round) restoreSavepoint(ctx context.Context) error {
	// A final checkpoint has nothing left to count, and its output belongs to the old job.
	dirs := slices.DeleteFunc(slices.Sorted(maps.Keys(r.count.promised)), func(dir string) bool {
		m, err := archive.Inspect(ctx, dir)
		return err == nil && m.Checkpoint.GetKind() == api.CheckpointKind_CHECKPOINT_KIND_FINAL
	})
	if len(dirs) == 0 {
		return nil
	}
	dir, name, output := pick(r.fork(), dirs), r.count.name+"-restored", filepath.Join(r.count.dir, "restored")
	err := r.finish(ctx, name, r.programs.path("wordcount"), "-job", name, "-input", r.count.input(),
		"-output", output, "-parallelism", "3", "-from-savepoint", dir)
	if err == nil {
		err = checkCounts(output, r.words)
	}
	if err != nil {
		return fmt.Errorf("a job started from savepoint %s: %w", dir, err)
	}
	r.report.add(restores, 1)
	return r.deleteJob(ctx, name)
}

// deleteSavepoints kills a deletion at each of its crash points. Run again, it must finish.
func (r *round) deleteSavepoints(ctx context.Context) error {
	dirs := slices.Sorted(maps.Keys(r.count.promised))
	for i, point := range deletionPoints[:min(len(dirs), len(deletionPoints))] {
		dir, name := dirs[len(dirs)-1-i], r.count.name+"-"+point
		r.order(point, "")
		err := r.finish(ctx, name, r.programs.path("coordd"), "savepoint", "delete", dir)
		if r.withdraw(point) {
			return errors.Join(fmt.Errorf("the deletion of savepoint %s did not pass %s", dir, point), err)
		}
		r.report.add("crash "+point, 1)
		if err := r.finish(ctx, name+"-again", r.programs.path("coordd"), "savepoint", "delete", dir); err != nil {
			return err
		}
		if _, err := archive.Inspect(ctx, dir); err == nil {
			return fmt.Errorf("savepoint %s is still there after its deletion", dir)
		}
	}
	return nil
}
