import { type ReactNode, useEffect, useRef, useState } from "react";

const LINE_HEIGHT_PX = 20;
const LINES_PER_GROUP = 100;

/**
 * Renders `children` only near the viewport, unless `eager`. Otherwise renders a placeholder of their height.
 */
export function LazyLines({
  lineCount,
  eager,
  children,
}: {
  lineCount: number;
  eager: boolean;
  children: ReactNode;
}) {
  const container = useRef<HTMLDivElement>(null);
  const [nearViewport, setNearViewport] = useState(false);
  const [height, setHeight] = useState<number>();
  useEffect(() => {
    if (eager) return;
    const observer = new IntersectionObserver(
      (entries) => {
        const { isIntersecting, target, boundingClientRect } = entries.at(-1)!;
        if (!isIntersecting && target.firstChild) setHeight(boundingClientRect.height);
        setNearViewport(isIntersecting);
      },
      { root: container.current!.closest(".scroller"), rootMargin: "800px" },
    );
    observer.observe(container.current!);
    return () => observer.disconnect();
  }, [eager]);
  const rendered = eager || nearViewport;
  return (
    <div ref={container} style={rendered ? undefined : { height: height ?? lineCount * LINE_HEIGHT_PX }}>
      {rendered && children}
    </div>
  );
}

/** Splits `lines` into groups of `LINES_PER_GROUP`, each of which renders quickly. */
export function groupLines<Line>(lineCount: readonly Line[]): Line[][] {
  const length = Math.ceil(lineCount.length / LINES_PER_GROUP);
  return Array.from({ length }, (_, index) =>
    lineCount.slice(index * LINES_PER_GROUP, (index + 1) * LINES_PER_GROUP),
  );
}
