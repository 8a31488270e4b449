; The native half of the thread pool. Python owns the threads; here they wait for jobs and share out tasks.
;
; A job is open while the epoch is odd. A helper increments the count of helpers, and checks the epoch again, before
; it reads the job. The caller closes the job and waits for that count to reach zero, so no helper outlives a job.

%job = type { ptr, ptr, i64, i64 }                          ; function, arguments, tasks, threads
%pool = type { [16 x i64], [16 x i64], %job, [0 x i64] }    ; epoch, helpers at work, job, claims

; Run every task that nobody has claimed. Each thread starts at its own share, whose data it may still have cached.
define internal void @work(ptr %pool, i64 %member, i64 %epoch) nounwind {
entry:
  %job.at = getelementptr %pool, ptr %pool, i64 0, i32 2
  %job = load %job, ptr %job.at
  %function = extractvalue %job %job, 0
  %arguments = extractvalue %job %job, 1
  %tasks = extractvalue %job %job, 2
  %threads = extractvalue %job %job, 3
  %before = mul i64 %member, %tasks
  %first = udiv i64 %before, %threads
  %wanted = icmp ult i64 %member, %threads
  br i1 %wanted, label %try, label %done
try:
  %tried = phi i64 [ 0, %entry ], [ %tried.next, %next ]
  %unwrapped = add i64 %first, %tried
  %task = urem i64 %unwrapped, %tasks
  %claim = getelementptr %pool, ptr %pool, i64 0, i32 3, i64 %task
  %previous = atomicrmw xchg ptr %claim, i64 %epoch monotonic
  %taken = icmp eq i64 %previous, %epoch
  br i1 %taken, label %next, label %run
run:
  call void %function(ptr %arguments, i64 %task)
  br label %next
next:
  %tried.next = add i64 %tried, 1
  %more = icmp ult i64 %tried.next, %tasks
  br i1 %more, label %try, label %done
done:
  ret void
}

; Run one task or more on the caller's thread, with no pool.
define void @tcomp_alone(ptr %function, ptr %arguments, i64 %tasks) nounwind {
entry:
  br label %run
run:
  %task = phi i64 [ 0, %entry ], [ %next, %run ]
  call void %function(ptr %arguments, i64 %task)
  %next = add i64 %task, 1
  %more = icmp ult i64 %next, %tasks
  br i1 %more, label %run, label %done
done:
  ret void
}

; The caller works too, so a job ends even if no helper ever arrives.
define void @tcomp_launch(ptr %pool, ptr %function, ptr %arguments, i64 %tasks, i64 %threads) nounwind {
entry:
  %job.0 = insertvalue %job poison, ptr %function, 0
  %job.1 = insertvalue %job %job.0, ptr %arguments, 1
  %job.2 = insertvalue %job %job.1, i64 %tasks, 2
  %job = insertvalue %job %job.2, i64 %threads, 3
  %job.at = getelementptr %pool, ptr %pool, i64 0, i32 2
  store %job %job, ptr %job.at
  %closed = atomicrmw add ptr %pool, i64 1 seq_cst
  %epoch = add i64 %closed, 1
  call void @work(ptr %pool, i64 0, i64 %epoch)
  %opened = atomicrmw add ptr %pool, i64 1 seq_cst
  %helpers.at = getelementptr %pool, ptr %pool, i64 0, i32 1
  br label %wait
wait:
  %helpers = load atomic i64, ptr %helpers.at seq_cst, align 8
  %alone = icmp eq i64 %helpers, 0
  br i1 %alone, label %done, label %again
again:
  call void @relax()
  br label %wait
done:
  ret void
}

; Help with jobs, and return once none has come for `patience` polls.
define void @tcomp_serve(ptr %pool, i64 %member, i64 %patience) nounwind {
entry:
  %helpers.at = getelementptr %pool, ptr %pool, i64 0, i32 1
  br label %poll
poll:
  %seen = phi i64 [ 0, %entry ], [ %seen, %idle ], [ %epoch, %leave ]
  %polls = phi i64 [ 0, %entry ], [ %polls.next, %idle ], [ 0, %leave ]
  %epoch = load atomic i64, ptr %pool acquire, align 8
  %open = trunc i64 %epoch to i1
  %new = icmp ne i64 %epoch, %seen
  %offered = and i1 %open, %new
  br i1 %offered, label %join, label %idle
join:
  %joined = atomicrmw add ptr %helpers.at, i64 1 seq_cst
  %now = load atomic i64, ptr %pool seq_cst, align 8
  %still = icmp eq i64 %now, %epoch
  br i1 %still, label %help, label %leave
help:
  call void @work(ptr %pool, i64 %member, i64 %epoch)
  br label %leave
leave:
  %left = atomicrmw sub ptr %helpers.at, i64 1 seq_cst
  br label %poll
idle:
  call void @relax()
  %polls.next = add i64 %polls, 1
  %patient = icmp ult i64 %polls.next, %patience
  br i1 %patient, label %poll, label %done
done:
  ret void
}
