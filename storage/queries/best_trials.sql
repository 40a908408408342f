-- Each study's best complete trial. The earlier of equals wins.
SELECT study_name, number, value
FROM (
    SELECT study_name, number, value,
           ROW_NUMBER() OVER (
               PARTITION BY study_id
               ORDER BY CASE direction WHEN 'MINIMIZE' THEN value ELSE -value END, number
           ) AS place
    FROM studies
    JOIN trials USING (study_id)
    JOIN trial_values USING (trial_id)
    JOIN study_directions USING (study_id, objective)
    WHERE state = 'COMPLETE' AND objective = 0
      AND study_id IN (SELECT study_id FROM study_user_attributes WHERE key = 'tuner_format')
) AS ranked
WHERE place = 1
ORDER BY study_name;
